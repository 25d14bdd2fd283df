package exchange

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"mmgate/gateway/internal/users/record"
)

func TestSecretsAreUsedOrRefusedUnderAnyHeading(t *testing.T) {
	values := []string{
		"$A", "dd$A", "ee$A6578616d706c652e6f7267", "7gEjRWeJq83vASNFZ4mrze9leGFtcGxlLm9yZw", "ASNFZ4mrze8BI0VniavN7w==",
		"tg://proxy?server=h&port=1&secret=$A", "https://t.me/proxy?server=h&amp;port=1&amp;secret=ASNFZ4mrze8BI0VniavN7w%3D%3D",
	}
	for title, known := range map[string]bool{"link": true, "Password": true, "Секрет": true, "uuid": false, "رمز": false, "note": false, "source": false} {
		for _, value := range values {
			for _, file := range []string{"name," + title + "\na," + value, `[{"name": "a", "` + title + `": "` + value + `"}]`} {
				got, _, err := read(file, Options{SkipUnknown: true})
				if !known {
					if err == nil || !strings.Contains(err.Error(), "=secret") || strings.Contains(err.Error(), hexA) {
						t.Errorf("%q: %+v, %v; want advice to map the column", file, got, err)
					}
					got, _, err = read(file, Options{Columns: []string{title + "=secret"}})
				}
				if err != nil || got[0].User != (user{Name: "a", Secret: secret(t, hexA)}) {
					t.Errorf("%q: %+v, %v", file, got, err)
				}
			}
		}
	}
}

func TestAnAnswerOfTheAPIGivesTheSecretsOfItsLinks(t *testing.T) {
	got, _, err := read(`{"ok": true, "revision": "7", "data": [{"username": "a", "in_runtime": true, "status": "ok", "total_octets": 9, "used_bytes": 5,
		"links": {"classic": ["tg://proxy?server=h\u0026secret=$A"], "secure": ["tg://proxy?server=h&secret=dd$A"]}}]}`, Options{})
	if err != nil || got[0].User != (user{Name: "a", Secret: secret(t, hexA)}) || got[0].Used != 5 {
		t.Errorf("%+v, %v", got, err)
	}
}

func TestMappedAndSkippedColumns(t *testing.T) {
	quota := func(n int64) user { return user{Name: "a", Quota: record.LimitOf(n)} }
	for _, c := range []struct {
		file, columns, skip string
		want                user
		refusal             string
	}{
		{file: "email,total_gb\na,50", columns: "email=username total_gb=quota", want: quota(50e9)},
		{file: "name,total_gb\na,50", columns: "total_gb=data_quota_bytes", want: quota(50e9)},
		{file: `[{"name": "a", "totalGB": 50}]`, columns: "totalGB=quota", want: quota(50e9)},
		{file: "name,totalGB\na,53687091200", columns: "totalGB=quota_bytes", want: quota(50 << 30)},
		{file: "name,Лимит\na,50", columns: "лимит=quota_GiB", want: quota(50 << 30)},
		{file: "name,traffic\na,5GB", columns: "traffic=quota", want: quota(5e9)},
		{file: "name,speed (MB/s)\na,2", columns: "speed(MB/s)=rate_down", want: user{Name: "a", RateDown: 2e6}},
		{file: "name,banned\na,yes", columns: "banned=disabled", want: user{Name: "a", Disabled: true}},
		{file: "name,phone,quota\na,1,5GB", skip: "Phone quota", want: user{Name: "a"}},
		{file: "name,uuid\na,$A", skip: "uuid", want: user{Name: "a"}},
		{file: "name,traffic\na,5000", columns: "traffic=quota", refusal: "has no unit"},
		{file: "name,traffic\na,50", columns: "traffic=data_quota_bytes", refusal: "too small for bytes"},
		{file: "name,speed_MBps\na,2", columns: "speed_MBps=rate_up", refusal: "bits or bytes"},
		{file: "name,totalGB\na,1073741824", columns: "totalGB=quota", refusal: "too large"},
		{file: "name,total_gb\na,0", columns: "total_gb=quota", refusal: "0 is no limit to some"},
		{file: "name,x\na,1", columns: "x=colour", refusal: "FIELD is one of username"},
		{file: "name,x\na,1", columns: "x", refusal: "HEADING=FIELD"},
		{file: "name,x\na,1", columns: "x=ips", skip: "x", refusal: "twice"},
		{file: "name,x,ips\na,1,2", columns: "x=ips", refusal: "both give"},
		{file: "name\na", columns: "total=quota", refusal: `no column "total"`},
	} {
		got, _, err := read(c.file, Options{Columns: strings.Fields(c.columns), Skip: strings.Fields(c.skip)})
		if c.refusal == "" && (err != nil || got[0].User != c.want) || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%q with %q: %+v, %v", c.file, c.columns+c.skip, got, err)
		}
	}
}

// The files were written by the binary of that commit.
func TestExportsOfTheFirstReleaseImportWhole(t *testing.T) {
	tag, _ := record.ParseAdTag("00112233445566778899aabbccddeeff")
	want := []user{
		{Name: "007", Secret: secret(t, hexB), Expires: 1, MaxConns: record.LimitOf(0)},
		{Name: "12.50", Secret: secret(t, hexB[:31]+"1")},
		{Name: "=1+1", Secret: secret(t, "12345678901234500000000000000000"), Disabled: true, Expires: 253402214400, Quota: record.LimitOf(50), RateUp: 100},
		{
			Name: "Юля", Secret: secret(t, hexA), Expires: 1924905600, MaxConns: record.LimitOf(8), MaxAddrs: record.LimitOf(2),
			Quota: record.LimitOf(50e9), Period: record.Monthly, RateUp: 1e6, RateDown: 2e6, AdTag: tag,
		},
	}
	for _, name := range []string{"testdata/feeb4f0.csv", "testdata/feeb4f0.json"} {
		file, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		got, _, err := Read(file, Options{})
		if err != nil || len(got) != len(want) {
			t.Fatalf("%s: %+v, %v", name, got, err)
		}
		for i := range want {
			if got[i].User != want[i] {
				t.Errorf("%s: got %+v, want %+v", name, got[i].User, want[i])
			}
		}
	}
}

func TestALimitOfZeroKeepsTheUserOutAfterAnyRoundTrip(t *testing.T) {
	blocked := user{Name: "a", Secret: secret(t, hexA), MaxConns: record.LimitOf(0)}
	var file bytes.Buffer
	if err := WriteJSON(&file, []Entry{{User: blocked}}); err != nil {
		t.Fatal(err)
	}
	got, _, err := Read(file.Bytes(), Options{})
	if err != nil || !strings.Contains(file.String(), `"enabled": false`) || got[0].User.MaxConns != blocked.MaxConns || got[0].Apply(blocked) != blocked {
		t.Errorf("%s came back as %+v, %v", &file, got, err)
	}
}

func TestTextThatASpreadsheetWouldChangeIsMarked(t *testing.T) {
	for _, text := range []string{"007", "123456789012", "12.50", "1,000", "1-2", "3/4", "1e5", "12:30", "50%", "(495) 123", "TRUE", "mar1", "5 May 2030"} {
		if got := Cell(text); got != "'"+text {
			t.Errorf("%q is written as %q", text, got)
		}
	}
	for _, text := range []string{"alice", "5123456789", "may", "marta1", "paid 12.50"} {
		if got := Cell(text); got != text {
			t.Errorf("%q is written as %q", text, got)
		}
	}
}
