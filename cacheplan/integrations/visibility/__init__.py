"""What the planner reports: logs, running totals, spans and its own record. None of it holds text unless asked."""
