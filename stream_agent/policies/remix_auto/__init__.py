"""remix-auto: finds the arm with the best long-run mean, with nothing to tune.

Like Remix-UCB (Audiffren and Ralaivola, 2015) it spaces out its probes and plays a waiting arm in
between. It measures how long rewards stay correlated, where the paper asks for a mixing rate.

Steps come in slots, each a tenth as long as all before it. Within a slot the shares are fixed, so
a step costs next to nothing and every arm meets the same conditions. Between slots, `slot_model`
compares the arms and `shares` deals the next slot. `verdict` runs only for a report.
"""

from stream_agent.policies.remix_auto.policy import RemixAuto

__all__ = ["RemixAuto"]
