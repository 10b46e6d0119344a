"""Join the scores of several matchers into one store.

job       the steps, in order                       mapping     one matcher's scores on the common scale
record    what a fused store says of itself         codes       scores that only say that a comparison failed
matchers  each input's metric and direction         sampling    the sample that the maps are fitted to
labels    labels that are not one person            drift       whether a recorded mapping fits new scores
lineup    the same probes and subjects in each      attributes  what the store keeps of the probes and subjects
blocks    reading some of a matcher's scores        writing     the fused scores, a block at a time
"""
