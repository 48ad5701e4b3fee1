"""What each command finds out, as data. The command line and the Python API both call these."""
