import asyncio

from nilm_serving.batching import Batcher


def run_together(items, cancel=None):
    batches = []

    def invert(batch):
        batches.append(list(batch))
        return [1 / item for item in batch]

    async def submit_all():
        batcher = Batcher(invert)
        tasks = [asyncio.create_task(batcher.submit(item)) for item in items]
        await asyncio.sleep(0)
        if cancel is not None:
            tasks[cancel].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(submit_all()), batches


def test_concurrent_items_share_a_call_and_each_gets_its_own_result():
    assert run_together([1, 2, 4]) == ([1, 0.5, 0.25], [[1, 2, 4]])


def test_a_failing_item_fails_alone():
    (first, failed, last), _ = run_together([1, 0, 4])
    assert (first, last) == (1, 0.25)
    assert isinstance(failed, ZeroDivisionError)


def test_a_cancelled_item_is_left_out():
    results, batches = run_together([1, 2, 4], cancel=0)
    assert (results[1:], batches) == ([0.5, 0.25], [[2, 4]])
