package simulation

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/server/historytest"
)

// definer creates topics, and with auth also tokens, and later removes some of them.
func definer(c *client) func() {
	var defined []string
	kinds := []string{"topic-"}
	if c.config.Security.Required {
		kinds = append(kinds, "token-")
	}
	return func() {
		d := historytest.Definition{Name: fmt.Sprint(pick(c.dice, kinds...), c.values.Add(1)), Outcome: historytest.Unknown}
		if d.Removes = len(defined) > 0 && c.dice.chance(0.4); d.Removes {
			d.Name, defined = defined[0], defined[1:]
		}
		began := c.history.Now()
		if status := c.define(d).status; status/100 == 2 {
			d.Outcome = historytest.Done
		}
		if c.record(began, historytest.Event{Definition: &d}); !d.Removes && d.Outcome == historytest.Done {
			defined = append(defined, d.Name)
		}
	}
}

func (c *client) define(d historytest.Definition) reply {
	switch isTopic := strings.HasPrefix(d.Name, "topic-"); {
	case isTopic && d.Removes:
		return c.request(c.anyNode(), httpProtocol, http.MethodDelete, "/"+d.Name, nil, "")
	case isTopic:
		return c.request(c.anyNode(), httpProtocol, http.MethodPut, "/"+d.Name, nil, "")
	case d.Removes:
		return c.request(c.anyNode(), adminProtocol, http.MethodDelete, "/admin/tokens/"+d.Name, nil, "")
	}
	body := fmt.Sprintf(`{"id":%q,"scope":{"operations":["read"],"prefixes":["/kept"]}}`, d.Name)
	return c.request(c.anyNode(), adminProtocol, http.MethodPost, "/admin/tokens", nil, body)
}

// listDefined returns the names of all topics and tokens.
func (c *client) listDefined() (names []string) {
	var listed struct{ Tokens []struct{ ID string } }
	r := c.request(c.anyNode(), adminProtocol, http.MethodGet, "/admin/tokens", nil, "")
	metadata := ask[*kmsg.MetadataResponse](c, c.anyNode(), &kmsg.MetadataRequest{Version: 9})
	if r.status != http.StatusOK && c.config.Security.Required || json.Unmarshal(r.body, &listed) != nil || metadata == nil {
		c.reportUnexpected("the tokens or the topics cannot be listed: %d %s", r.status, r.body)
		return nil
	}
	for _, token := range listed.Tokens {
		names = append(names, token.ID)
	}
	for _, topic := range metadata.Topics {
		names = append(names, *topic.Topic)
	}
	return names
}
