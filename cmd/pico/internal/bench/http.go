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

// HTTP drives the stream API. Over HTTP/2 the writers share so many connections;
// over HTTP/1.1 each needs its own.
func HTTP(config client.Config, connections int) Driver {
	d := httpDriver{reader: client.New(config)}
	for range connections {
		d.writers = append(d.writers, client.New(config))
	}
	return d
}

func (d httpDriver) create(ctx context.Context, stream string) error {
	if _, err := d.reader.Create(ctx, "/"+stream, client.Settings{ContentType: contentType}); err != nil {
		return err
	}
	// Each connects now. A crowd of first requests would open a connection each.
	for _, c := range d.writers {
		if _, err := c.Inspect(ctx, client.Target{Path: "/" + stream}); err != nil {
			return errors.Join(err, d.remove(context.WithoutCancel(ctx), stream))
		}
	}
	return nil
}

func (d httpDriver) remove(ctx context.Context, stream string) error {
	return d.reader.Delete(ctx, "/"+stream)
}

func (d httpDriver) append(ctx context.Context, writer int, stream string, bodies [][]byte) error {
	b := client.Batch{Bodies: bodies, ContentType: contentType}
	return d.writers[writer%len(d.writers)].Append(ctx, client.Target{Path: "/" + stream}, b, client.Producer{})
}

func (d httpDriver) follow(ctx context.Context, stream string, visit func([]byte)) error {
	for query := (client.Query{Wait: true}); ; {
		page, err := d.reader.Read(ctx, client.Target{Path: "/" + stream}, query)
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
