"""The established attribution methods, and the trivial *controls* that they must beat, such as random scores.

Each has one file. A few more files hold code that they share.
"""
