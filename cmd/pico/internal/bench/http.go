package bench

import (
	"context"
	"errors"

	"github.com/pico/pico/client"
)

const contentType = "application/octet-stream"

type httpDriver struct {
	writers []*client.Client
	reader  *client.Client
}

// HTTP drives the HTTP API. Over HTTP/2 the writers share the given number of connections. Over HTTP/1.1 each writer
// has its own.
func HTTP(config client.Config, connections int) Driver {
	d := httpDriver{reader: client.New(config)}
	for range connections {
		d.writers = append(d.writers, client.New(config))
	}
	return d
}

func (d httpDriver) create(ctx context.Context, topic string) error {
	if _, err := d.reader.Create(ctx, "/"+topic, client.Settings{ContentType: contentType}); err != nil {
		return err
	}
	// Connect each client in advance, or its first concurrent requests would each open a connection.
	for _, c := range d.writers {
		if _, err := c.Inspect(ctx, client.Target{Path: "/" + topic}); err != nil {
			return errors.Join(err, d.remove(context.WithoutCancel(ctx), topic))
		}
	}
	return nil
}

func (d httpDriver) remove(ctx context.Context, topic string) error {
	return d.reader.Delete(ctx, "/"+topic)
}

func (d httpDriver) append(ctx context.Context, writer int, topic string, bodies [][]byte) error {
	b := client.Batch{Bodies: bodies, ContentType: contentType}
	return d.writers[writer%len(d.writers)].Append(ctx, client.Target{Path: "/" + topic}, b, client.Producer{})
}

func (d httpDriver) follow(ctx context.Context, topic string, visit func([]byte)) error {
	for query := (client.Query{Wait: true}); ; {
		page, err := d.reader.Read(ctx, client.Target{Path: "/" + topic}, query)
		if err != nil {
			return err
		}
		for _, record := range page.Records {
			visit(record.Body)
		}
		query.From = page.Next
	}
}

func (d httpDriver) Disconnect() {
	for _, c := range append(d.writers, d.reader) {
		c.Disconnect()
	}
}
