# Reads the output of "go test -json", and prints each reason for a skip with its number of tests.

match($0, /"Package":"[^"]*","Test":"[^"]*"/) {
	test = substr($0, RSTART, RLENGTH)
	# A skip's reason is the last line that its test logs.
	if (match($0, /"Output":" +[^ :]+\.go:[0-9]+: /)) {
		reason[test] = substr($0, RSTART + RLENGTH)
		sub(/\\n"[,}].*/, "", reason[test])
		# Their advice is for whoever runs "go test" by hand.
		sub(/.*netns\.sh$/, "there is no network namespace", reason[test])
	}
	# No package and no right would make these two run.
	if ($0 ~ /"Action":"skip"/ && reason[test] !~ /^(the race detector makes|there is no assembly)/)
		count[reason[test]]++
}

END {
	for (text in count)
		printf "%d %s: %s\n", count[text], count[text] == 1 ? "test" : "tests", text
}
