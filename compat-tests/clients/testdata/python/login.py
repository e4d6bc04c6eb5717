"""Logs in with a client, writes a record to a topic, and prints the topic's first."""

import sys

client, broker, topic, protocol, mechanism, user, password, authority = sys.argv[1:]

if client == "confluent-kafka-python":
    from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition

    def fail(error):
        raise KafkaException(error)

    config = {
        "bootstrap.servers": broker, "security.protocol": protocol, "error_cb": fail,
        "sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password,
    } | ({"ssl.ca.location": authority} if authority else {})
    producer = Producer(config)
    producer.produce(topic, b"hello")
    producer.flush()
    consumer = Consumer(config | {"group.id": topic})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    print(consumer.poll().value().decode())
    consumer.close()
else:
    from kafka import KafkaConsumer, KafkaProducer

    config = {
        "bootstrap_servers": broker, "security_protocol": protocol, "ssl_cafile": authority or None,
        "sasl_mechanism": mechanism, "sasl_plain_username": user, "sasl_plain_password": password,
    }
    KafkaProducer(**config).send(topic, b"hello").get()
    print(next(KafkaConsumer(topic, auto_offset_reset="earliest", **config)).value.decode())
