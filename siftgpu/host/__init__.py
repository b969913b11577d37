"""What every part needs of the computer: files, threads and copies."""
