"""Prices, bills, the price of lost context, and forecasts."""
