"""Routes simulated payments, 400 a second, by the weights that the agent publishes."""

import argparse
import asyncio
import random
import uuid
from collections import Counter

from stream_agent.client import AsyncClient

APPROVAL = {"adyen": 0.80, "stripe": 0.95, "worldpay": 0.70}
TAKES = {"visa": ["adyen", "stripe", "worldpay"], "amex": ["adyen", "stripe"]}
PER_SECOND = 400
ROWS = 5


async def charge(gateway: str, down: str | None) -> bool:
    """Stands in for the call to a gateway."""
    await asyncio.sleep(random.uniform(0, 0.05))
    return gateway != down and random.random() < APPROVAL[gateway]


async def pay(agent: AsyncClient, delay: float, down: str | None) -> tuple[str, bool]:
    await asyncio.sleep(delay)
    payment_id, (card,) = uuid.uuid4().hex, random.choices(list(TAKES), weights=(4, 1))
    decision = agent.decision("gateway", default="adyen", eligible=TAKES[card])
    approved = await charge(decision.arm, down)
    agent.reward(decision, approved, id=payment_id)
    return decision.arm, approved


async def main(payments: int, down: str | None) -> None:
    print("payments", *(f"{name:>8}" for name in APPROVAL), "approved", "defaults")
    async with AsyncClient() as agent:
        # A server would not wait, but this script is over in moments.
        await agent.next_decision("gateway", default="adyen", timeout=30)
        for row in range(1, ROWS + 1):
            count, before = payments // ROWS, agent.health().defaults
            results = await asyncio.gather(
                *(pay(agent, n / PER_SECOND, down) for n in range(count))
            )
            routed = Counter(gateway for gateway, _ in results)
            print(
                f"{row * count:8}",
                *(f"{routed[name]:8}" for name in APPROVAL),
                f"{sum(approved for _, approved in results) / count:8.0%}",
                f"{agent.health().defaults - before:8}",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("payments", type=int)
    parser.add_argument("--down", choices=APPROVAL, help="a gateway that declines everything")
    arguments = parser.parse_args()
    if arguments.payments < ROWS:
        parser.error(f"make at least {ROWS} payments")
    asyncio.run(main(arguments.payments, arguments.down))
