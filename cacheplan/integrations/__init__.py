"""The planner wired to real clocks, stores, SDKs and frameworks."""
