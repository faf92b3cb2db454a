"""Measuring in fresh processes: more runs, confirmation, `ab` and `noise` share this one mechanism."""

REQUEST_VARIABLE = "GPUPERF_CHILD_REQUEST"
"""Names the request file. Its presence makes a pytest process a child."""
