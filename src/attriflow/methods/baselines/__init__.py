"""The established attribution methods and the controls, one file each, with a few files of code that they share."""
