"""The distributions that a mixture's columns can have. `base` says what EM needs from each."""
