"""What a run reads: photos, masks, lists of names, EXIF records and the frames of videos."""
