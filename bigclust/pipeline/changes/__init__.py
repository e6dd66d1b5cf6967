"""The one account of what is new since the last run, by which labels are added, drift is scored and streams learn."""
