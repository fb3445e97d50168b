"""`vmc report`: one page of HTML about some runs."""
