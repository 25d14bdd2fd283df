package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

const (
	timeout   = 15 * time.Second // for a whole attempt
	maxAnswer = 64 << 10         // of headers, and of a body
)

// newTransport is used without an http.Client, which would follow redirects and put the URL into errors.
func newTransport() *http.Transport {
	return &http.Transport{MaxResponseHeaderBytes: maxAnswer, IdleConnTimeout: 30 * time.Second, DisableCompression: true}
}

// statusError is an answer other than 2xx.
type statusError struct {
	status     int
	retryAfter time.Duration
}

func (e *statusError) Error() string {
	text := fmt.Sprintf("the answer was %d %s", e.status, http.StatusText(e.status))
	if e.status/100 == 3 {
		text += ", and redirects are not followed"
	}
	return text
}

// aboutTheEvent reports whether the receiver might take other events.
func (e *statusError) aboutTheEvent() bool {
	switch e.status {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusConflict, http.StatusRequestEntityTooLarge,
		http.StatusUnprocessableEntity, http.StatusInternalServerError, http.StatusNotImplemented:
		return true
	}
	return false
}

// post makes one attempt. Its error holds nothing of the URL but the host, and none of the receiver's text.
func post(ctx context.Context, transport http.RoundTripper, to Endpoint, id string, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := signedRequest(ctx, to, id, body)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return withoutText(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxAnswer) // only so that the connection can be used again
	if response.StatusCode/100 == 2 {
		return nil
	}
	return &statusError{response.StatusCode, retryAfter(response.Header.Get("Retry-After"))}
}

// signedRequest follows https://www.standardwebhooks.com. The time that is signed is the attempt's.
func signedRequest(ctx context.Context, to Endpoint, id string, body []byte) (*http.Request, error) {
	signer, err := standardwebhooks.NewWebhookRaw(to.Key)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	signature, err := signer.Sign(id, now, body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL.String(), bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("no request can be made of the url")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "mmgate")
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	if login := to.URL.User; login != nil {
		password, _ := login.Password()
		request.SetBasicAuth(login.Username(), password)
	}
	return request, nil
}

// withoutText keeps the errors of the network and of TLS. Those of net/http quote
// the answer, in which a server that is not HTTP may have echoed the URL.
func withoutText(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("there was no answer in %v", timeout)
	}
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return cause
	}
	if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return cause
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return errors.New("the receiver does not speak TLS")
	}
	return errors.New("the connection ended without an HTTP answer")
}

// retryAfter reads the header of that name, which has seconds or a date.
func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(header); err == nil {
		return time.Until(at)
	}
	return 0
}
