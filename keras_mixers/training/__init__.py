"""One function around `model.fit`, its callbacks, and the run folder."""
