package fleet

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// A row's value is "VERSION KIND JSON". These names are the format, so they never change.
const (
	kindUser   = "user"
	kindTotals = "totals"
)

type userRow struct {
	Name     string        `json:"name"`
	Deleted  bool          `json:"deleted,omitzero"`
	Secret   string        `json:"secret"`
	Disabled bool          `json:"disabled,omitzero"`
	Period   record.Period `json:"period,omitzero"`
	Expires  int64         `json:"expires,omitzero"`
	MaxConns record.Limit  `json:"max_conns,omitzero"`
	MaxAddrs record.Limit  `json:"max_addrs,omitzero"`
	Quota    record.Limit  `json:"quota,omitzero"`
	RateUp   int64         `json:"rate_up,omitzero"`
	RateDown int64         `json:"rate_down,omitzero"`
	AdTag    string        `json:"ad_tag,omitzero"`
	Note     string        `json:"note,omitzero"`
	Domain   string        `json:"domain,omitzero"`
}

var userFields = strings.Fields("name deleted secret disabled period expires max_conns max_addrs quota rate_up rate_down ad_tag note domain")

type totalsRow struct {
	Name     string `json:"name"`
	Slot     string `json:"slot"`
	Tag      int64  `json:"tag"`
	Up       int64  `json:"up"`
	Down     int64  `json:"down"`
	Connects int64  `json:"conns"`
	Since    int64  `json:"since,omitzero"`
	Used     int64  `json:"used"`
}

// marshal is for this package's own types, which always encode.
func marshal(v any) []byte {
	b, _ := json.Marshal(v)
	return b
}

func rowValue(version int64, kind string, body []byte) string {
	return strconv.FormatInt(version, 10) + " " + kind + " " + string(body)
}

func encodeUser(u *store.User) (field, value string) {
	body := marshal(userRow{
		u.Name, u.Deleted, hex.EncodeToString(u.Secret[:]), u.Disabled, u.Period, u.Expires,
		u.MaxConns, u.MaxAddrs, u.Quota, u.RateUp, u.RateDown, u.AdTag.String(), u.Note, u.Domain,
	})
	if u.Extra != "" {
		body = append(append(body[:len(body)-1], ','), u.Extra[1:]...)
	}
	return "u " + u.Name, rowValue(u.Version, kindUser, body)
}

func encodeTotals(t *store.Totals) (field, value string) {
	body := marshal(totalsRow{t.Name, t.Slot, t.Tag, t.Up, t.Down, t.Connects, t.Since, t.Used})
	return "t " + t.Slot + " " + t.Name, rowValue(t.Version, kindTotals, body)
}

// decodeRow adds a row to c, unless it is of a kind that only a later release knows.
func decodeRow(value string, c *store.Changes) error {
	head, rest, _ := strings.Cut(value, " ")
	kind, body, _ := strings.Cut(rest, " ")
	version, err := strconv.ParseInt(head, 10, 64)
	if err != nil {
		return errors.New("a row has no version")
	}
	switch kind {
	case kindUser:
		u, err := decodeUser([]byte(body))
		if err != nil {
			return fmt.Errorf("user %q: %w", u.Name, err)
		}
		u.Version = version
		c.Users = append(c.Users, u)
	case kindTotals:
		var r totalsRow
		err := json.Unmarshal([]byte(body), &r)
		if err != nil || record.ValidateName(r.Name) != nil || r.Slot == "" || min(r.Up, r.Down, r.Connects, r.Used) < 0 {
			return fmt.Errorf("the totals of user %q are malformed", r.Name)
		}
		c.Totals = append(c.Totals, store.Totals{
			Name: r.Name, Slot: r.Slot, Version: version, Tag: r.Tag, Since: r.Since, Used: r.Used,
			Traffic: store.Traffic{Up: r.Up, Down: r.Down, Connects: r.Connects},
		})
	}
	return nil
}

func decodeUser(body []byte) (store.User, error) {
	var r userRow
	var extra map[string]json.RawMessage
	err := errors.Join(json.Unmarshal(body, &r), json.Unmarshal(body, &extra))
	u := store.User{Layer: store.Shared, Deleted: r.Deleted, User: record.User{
		Name: r.Name, Disabled: r.Disabled, Period: r.Period, Expires: r.Expires,
		MaxConns: r.MaxConns, MaxAddrs: r.MaxAddrs, Quota: r.Quota, RateUp: r.RateUp, RateDown: r.RateDown, Note: r.Note, Domain: r.Domain,
	}}
	secret, badHex := hex.DecodeString(r.Secret)
	if err != nil || badHex != nil || len(secret) != len(u.Secret) {
		return u, errors.New("the record is malformed") // the cause might quote the secret
	}
	u.Secret = mtproto.Secret(secret)
	for _, known := range userFields {
		delete(extra, known)
	}
	if len(extra) > 0 {
		u.Extra = string(marshal(extra))
	}
	u.AdTag, err = record.ParseAdTag(r.AdTag)
	return u, errors.Join(err, u.Validate())
}

// encodeUsage takes the sum for a version, since a day's counts only grow.
func encodeUsage(u *store.Usage) (field, value string) {
	return string(marshal([...]string{u.Name, u.Worker, u.Slot})), fmt.Sprint(u.Bytes()+u.Connects, u.Up, u.Down, u.Connects)
}

func decodeUsage(day store.Day, field, value string) (u store.Usage, ok bool) {
	var key [3]string
	_, err := fmt.Sscan(value, new(int64), &u.Up, &u.Down, &u.Connects)
	badKey := json.Unmarshal([]byte(field), &key)
	u.Day, u.Name, u.Worker, u.Slot = day, key[0], key[1], key[2]
	return u, err == nil && badKey == nil
}
