"""Text, the notebook card, plots, treescope and xarray. Private."""
