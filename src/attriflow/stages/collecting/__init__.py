"""Reading from a study's finished jobs what the stage `aggregate` computes its tables from."""
