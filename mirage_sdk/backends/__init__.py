"""Backends run the networks. `choose.open_backend` picks one."""
