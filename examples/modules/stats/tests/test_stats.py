import unittest

from module import module
from pcx_module import ModuleError
from pcx_module.testing import FakeHost


class SummarizeTest(unittest.IsolatedAsyncioTestCase):
    async def test_gives_the_mean_and_the_deviation(self) -> None:
        summary = await FakeHost(module).call("summarize", {"values": [2, 4, 4, 4, 5, 5, 7, 9]})
        self.assertEqual((summary.mean, summary.deviation), (5, 2))

    async def test_refuses_an_empty_series(self) -> None:
        with self.assertRaises(ModuleError):
            await FakeHost(module).call("summarize", {"values": []})
