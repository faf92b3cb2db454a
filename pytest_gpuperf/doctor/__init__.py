"""`gpuperf doctor`: checks whether a machine is fit to gate on."""
