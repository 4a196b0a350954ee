"""From bytes on disk to arrays and plain data, running none of the code that the bytes name."""
