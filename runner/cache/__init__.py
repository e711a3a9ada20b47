"""The cache of finished jobs: what a key covers, what an entry holds, and who still needs it."""
