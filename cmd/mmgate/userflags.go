package main

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"mmgate/gateway/api"
)

// userFields is the body of a request to add or change a user. Flags fill it as they are parsed.
type userFields map[string]any

// optional returns a flag's parser that sets a field, or clears it for "none".
func optional[T any](body userFields, field string, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		if body[field] = nil; !api.IsNone(text) {
			body[field], err = parse(text)
		}
		return err
	}
}

// verbatim leaves the checks to the gateway. An empty value is most likely a script's unset variable.
func verbatim(text string) (string, error) {
	if text == "" {
		return "", errors.New("the value is empty")
	}
	return text, nil
}

// switchFlag adds a flag that takes no value.
func switchFlag(cmd *cobra.Command, name, usage string, set func()) {
	cmd.Flags().BoolFunc(name, usage, func(text string) error {
		if text != "true" {
			return errors.New("this flag takes no value")
		}
		set()
		return nil
	})
}

// settingFlags adds the flags that `user add` and `user set` share.
func settingFlags(cmd *cobra.Command) userFields {
	body, flags := userFields{}, cmd.Flags()
	expiry := func(text string) (string, error) {
		t, err := api.ParseMoment(text, time.Now())
		return t.Format(time.RFC3339), err
	}
	flags.Func("expires", "end access at `WHEN`: 30d, 2030-01-31, \"2030-01-31 18:00\" or never", optional(body, "expiration_rfc3339", expiry))
	flags.Func("quota", "allow `SIZE` of traffic, both ways together: 50GB or none", optional(body, "data_quota_bytes", api.ParseSize))
	flags.Func("quota-period", "restart the quota each `PERIOD`: daily, monthly or never", optional(body, "quota_period", verbatim))
	flags.Func("max-conns", "allow `N` open connections, or none for no limit; a device opens up to 8", optional(body, "max_tcp_conns", api.ParseCount))
	flags.Func("max-ips", "allow `N` distinct addresses at a time, or none for no limit", optional(body, "max_unique_ips", api.ParseCount))
	flags.Func("rate-up", "limit uploads to `RATE`: 10Mbit, 2MB/s or none", optional(body, "rate_limit_up_bps", api.ParseRate))
	flags.Func("rate-down", "limit downloads to `RATE`", optional(body, "rate_limit_down_bps", api.ParseRate))
	flags.Func("ad-tag", "show this user the channel of `TAG`, or none for the gateway's", optional(body, "user_ad_tag", verbatim))
	flags.Func("domain", "put `NAME` in the user's link: a host name, auto for one below the wildcard, or none", optional(body, "domain", verbatim))
	flags.Func("secret", "use the secret `HEX` of an existing link", func(text string) (err error) {
		body["secret"], err = verbatim(text)
		return err
	})
	flags.Func("note", "keep `TEXT` with the user, such as how to reach them; \"\" clears it", func(text string) error {
		if !utf8.ValidString(text) { // JSON would quietly change it
			return errors.New("the note is not UTF-8; check the terminal's encoding")
		}
		body["note"] = text
		return nil
	})
	switchFlag(cmd, "disable", "keep the user out", func() { body["enabled"] = false })
	return body
}

// changeFlags adds the flags of `user set`.
func changeFlags(cmd *cobra.Command) userFields {
	body := settingFlags(cmd)
	extend := func(text string) error {
		span, err := api.ParseSpan(text)
		body["extend_secs"] = int64(span / time.Second)
		return err
	}
	resetQuota := func() { body["reset_quota"] = true }
	cmd.Flags().Func("extend", "move the expiry later by `LENGTH`, from now if it has passed", extend)
	cmd.Flags().Func("renew", "--extend by `LENGTH` and --reset-quota", func(text string) error {
		resetQuota()
		return extend(text)
	})
	switchFlag(cmd, "reset-quota", "set the used quota to zero; history stays", resetQuota)
	switchFlag(cmd, "enable", "let the user in again", func() { body["enabled"] = true })
	switchFlag(cmd, "new-secret", "draw a new secret, which ends the old link", func() {
		var secret [16]byte
		rand.Read(secret[:])
		body["secret"] = hex.EncodeToString(secret[:])
	})
	cmd.MarkFlagsMutuallyExclusive("enable", "disable")
	cmd.MarkFlagsMutuallyExclusive("secret", "new-secret")
	cmd.MarkFlagsMutuallyExclusive("expires", "extend", "renew")
	return body
}
