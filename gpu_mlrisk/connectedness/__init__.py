"""Which stocks crash together: the model of Ganeshapillai, Guttag and Lo (2013)."""
