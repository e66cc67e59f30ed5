import asyncio

from kalends_common.http.protocol import _Corked

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"


class Transport(list):
    write = list.append

    def writelines(self, pieces):
        self.append(b"".join(pieces))

    def close(self):
        self.append(None)

    def is_closing(self):
        return None in self


def test_a_head_leaves_with_its_body_or_at_the_next_turn_or_before_closing():
    async def scene():
        corked = _Corked(sent := Transport())
        for data in (HEAD, b"body", b"more", HEAD):
            corked.write(data)
        assert sent == [HEAD + b"body", b"more"]
        await asyncio.sleep(0)
        assert sent[2:] == [HEAD]
        corked.write(HEAD)
        corked.close()
        await asyncio.sleep(0)
        assert sent[3:] == [HEAD, None]

    asyncio.run(scene())
