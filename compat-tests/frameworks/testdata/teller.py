"""Drives librdkafka as bank_tellers_test.go describes."""

import sys

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

LEDGER = "ledger"


def write(brokers, name):
    # After bootstrapping again, librdkafka sends no more offsets to a transaction, on Kafka too.
    producer = Producer({"bootstrap.servers": brokers, "transactional.id": name, "metadata.recovery.strategy": "none"})
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": name})
    group = consumer.consumer_group_metadata()
    consumer.close()
    for line in sys.stdin:
        match line.split():
            case ["init"]:
                retry(producer.init_transactions)
            case ["begin"]:
                producer.begin_transaction()
            case ["send", partition, key, value]:
                producer.produce(LEDGER, value, key, int(partition), on_delivery=require_delivery)
            case ["flush"]:
                producer.flush()
            case ["offset", offset]:
                retry(producer.send_offsets_to_transaction, [TopicPartition(LEDGER, 0, int(offset))], group)
            case ["commit"]:
                retry(producer.commit_transaction)
            case ["abort"]:
                retry(producer.abort_transaction)
            case _:
                raise ValueError(f"no such step: {line}")
        print("ok")


def retry(call, *args):
    """librdkafka leaves it to the caller to repeat a call that lost its connection."""
    while True:
        try:
            return call(*args)
        except KafkaException as e:
            if not e.args[0].retriable():
                raise


def require_delivery(error, _):
    if error:
        raise KafkaException(error)


def read(brokers, partitions):
    consumer = Consumer({
        "bootstrap.servers": brokers, "group.id": "unused", "enable.auto.commit": False,
        "isolation.level": "read_committed", "auto.offset.reset": "error",
    })
    consumer.assign([TopicPartition(LEDGER, partition, 0) for partition in range(int(partitions))])
    while True:
        message = consumer.poll()
        if message.error():
            raise KafkaException(message.error())
        print(message.partition(), message.key().decode(), message.value().decode())


{"write": write, "read": read}[sys.argv[2]](sys.argv[1], sys.argv[3])
