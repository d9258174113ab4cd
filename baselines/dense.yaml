title: Dense
summary: The model as it is.
reported_as: Dense
steps: []
