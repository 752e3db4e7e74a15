"""One entry point for each rule: read inputs, call the library, write outputs."""
