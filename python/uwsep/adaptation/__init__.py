"""Learning an analyst's labels and a site's noise from verdicts, Raven tables or clips."""
