"""Handing a study to others: writing its archive, and checking one."""
