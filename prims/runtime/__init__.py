"""Running a lowered program on several cores, or on a mesh of devices."""
