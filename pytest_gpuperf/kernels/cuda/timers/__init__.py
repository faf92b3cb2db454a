"""The cuda backend's timers, and what they need around a launch."""
