# The data set gives the forget and retain sets.
retriever: null
