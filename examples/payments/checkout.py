"""Routes simulated payments through the gateway that the agent picks for each."""

import argparse
import asyncio
import random
import uuid
from collections import Counter
from collections.abc import Iterator

from stream_agent.client import AsyncClient

APPROVAL = {"adyen": 0.80, "stripe": 0.95, "worldpay": 0.70}
TAKES = {"visa": ["adyen", "stripe", "worldpay"], "amex": ["adyen", "stripe"]}
CUSTOMERS = 20
ROWS = 5


async def charge(gateway: str, down: str | None) -> bool:
    """Stands in for the call to a gateway."""
    await asyncio.sleep(random.uniform(0, 0.01))
    return gateway != down and random.random() < APPROVAL[gateway]


async def pay(agent: AsyncClient, card: str, down: str | None) -> tuple[str, bool]:
    payment_id = uuid.uuid4().hex
    decision = await agent.request(
        "gateway", default="adyen", request_id=payment_id, eligible=TAKES[card], timeout=0.5
    )
    approved = await charge(decision.arm, down)
    agent.reward(decision, approved, id=payment_id)
    return decision.arm, approved


async def main(payments: int, down: str | None) -> None:
    async def customer(cards: Iterator[str]) -> list[tuple[str, bool]]:
        return [await pay(agent, card, down) for card in cards]

    print("payments", *(f"{name:>8}" for name in APPROVAL), "approved", "defaults")
    async with AsyncClient() as agent:
        for row in range(1, ROWS + 1):
            count, before = payments // ROWS, agent.health().defaults
            cards = iter(random.choices(list(TAKES), weights=(4, 1), k=count))
            batches = await asyncio.gather(*(customer(cards) for _ in range(CUSTOMERS)))
            results = [result for batch in batches for result in batch]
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
