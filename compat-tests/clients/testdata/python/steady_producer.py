"""One idempotent producer, of the client that is named, which sends the words of each line of its input
to the topic "orders", each in a batch of its own. It prints "sent" and the line, and then "stored" and the line."""

import asyncio
import sys


def confluent(address):
    from confluent_kafka import KafkaError, KafkaException, Producer

    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, "batch.num.messages": 1})
    for line in sys.stdin:
        print("sent", line.strip())
        words = line.split()
        while words:
            failed = []
            for word in words:
                try:
                    producer.produce("orders", word, on_delivery=lambda error, message: error and failed.append((error, message.value())))
                except KafkaException as exception:
                    failed.append((exception.args[0], word))
            producer.flush()
            # While it knows the topic to be missing, librdkafka itself fails the records.
            if any(error.code() not in (KafkaError._UNKNOWN_PARTITION, KafkaError._UNKNOWN_TOPIC) for error, _ in failed):
                sys.exit(str(failed))
            if words := [word for _, word in failed]:
                producer.list_topics("orders")
        print("stored", line.strip())


async def aiokafka(address):
    from aiokafka import AIOKafkaProducer

    async with AIOKafkaProducer(bootstrap_servers=address, enable_idempotence=True) as producer:
        while line := await asyncio.to_thread(sys.stdin.readline):
            print("sent", line.strip())
            for word in line.split():
                await producer.send_and_wait("orders", word.encode())
            print("stored", line.strip())


if sys.argv[1] == "aiokafka":
    asyncio.run(aiokafka(sys.argv[2]))
else:
    confluent(sys.argv[2])
