"""Reading a study's finished jobs into the inputs of the stage `aggregate`, which computes the statistics."""
