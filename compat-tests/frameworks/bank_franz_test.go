package frameworks

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// franzCommand, as its first argument, makes the test binary the program of franz-go.
const franzCommand = "franz-teller"

func runFranz(args []string) error {
	if args[1] == "read" {
		return franzRead(args[0])
	}
	return franzWrite(args[0], args[2])
}

func franzWrite(bootstrap, id string) error {
	ctx := context.Background()
	client, err := newFranz(bootstrap, kgo.TransactionalID(id), kgo.Dialer(dialUntilUp))
	if err != nil {
		return err
	}
	var sent kgo.FirstErrPromise
	flush := func() error {
		if err := client.Flush(ctx); err != nil {
			return err
		}
		return sent.Err()
	}
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		switch words := strings.Fields(input.Text()); words[0] {
		case "init":
			_, _, err = client.ProducerID(ctx)
		case "begin":
			err = client.BeginTransaction()
		case "send":
			var partition int64
			partition, err = strconv.ParseInt(words[1], 10, 32)
			client.Produce(ctx, &kgo.Record{Topic: ledger, Partition: int32(partition), Key: []byte(words[2]), Value: []byte(words[3])}, sent.Promise())
		case "flush":
			err = flush()
		case "commit", "abort":
			if err = flush(); err == nil {
				err = client.EndTransaction(ctx, words[0] == "commit")
			}
		default:
			err = fmt.Errorf("no such step: %s", input.Text())
		}
		if err != nil {
			return err
		}
		fmt.Println("ok")
	}
	return input.Err()
}

// dialUntilUp waits for a broker that is down. Otherwise franz-go soon gives up on a
// commit, and cannot tell how it ended.
func dialUntilUp(ctx context.Context, network, address string) (net.Conn, error) {
	for {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil || ctx.Err() != nil {
			return conn, err
		}
		time.Sleep(franzBackoff)
	}
}

func franzRead(bootstrap string) error {
	client, err := newFranz(bootstrap, kgo.ConsumeTopics(ledger), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	for {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			fmt.Println(entryLine(r))
		}
	}
}
