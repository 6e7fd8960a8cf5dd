"""Cards, telemetry and the memory plan."""
