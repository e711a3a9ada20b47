"""One file per loss term. A method is a weighted sum of terms."""
