"""`gpuperf ab`: two versions of a project, measured in turns."""
