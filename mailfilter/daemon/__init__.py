"""The processes of `mailfilter serve`."""
