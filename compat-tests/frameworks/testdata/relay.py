"""Drives librdkafka as migration_relays_test.go describes."""

import os
import sys
import threading

from confluent_kafka import Consumer, Producer

brokers, name = sys.argv[1:]
producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
consumer = Consumer({"bootstrap.servers": brokers, "group.id": name, "auto.offset.reset": "earliest", "enable.auto.commit": False})


def require(error, _=None):
    if error:
        print(error, file=sys.stderr)
        os._exit(1)


def write():
    for line in sys.stdin:
        producer.produce(name, line.strip(), line.strip(), on_delivery=require)
    producer.flush()


writer = threading.Thread(target=write)
writer.start()
consumer.subscribe([name])
while writer.is_alive():
    producer.poll(0)
    if (message := consumer.poll(0.2)) is not None:
        require(message.error())
        print(message.value().decode())
        consumer.commit(message)
consumer.close()
