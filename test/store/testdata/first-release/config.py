USERS = {
    "carol": "c90e7a196914101d94fef1891961a96b",
    "dave": "9b4492f300658e8097d1057be7fec1db",
}
USER_DATA_QUOTA = {"carol": 5000000}
USER_MAX_TCP_CONNS = {"carol": 4}
USER_EXPIRATIONS = {"carol": "31/12/2099"}
