from random import Random

import pytest

from aoe.artifact.first_fit import FirstFit


def lowest_gap(blocks, size):
    start = 0
    for begin, length in sorted(blocks):
        if begin - start >= size:
            break
        start = begin + length
    return start


@pytest.mark.parametrize("seed", range(20))
def test_each_block_takes_the_lowest_gap_that_holds_it(seed):
    random = Random(seed)
    sizes = random.sample(range(1, 60), random.randint(1, 25))
    memory, blocks = FirstFit(sizes), []
    for _ in range(400):
        if blocks and random.random() < 0.45:
            memory.release(*blocks.pop(random.randrange(len(blocks))))
        else:
            size = random.choice(sizes)
            start = memory.take(size)
            assert start == lowest_gap(blocks, size)
            blocks.append((start, size))
