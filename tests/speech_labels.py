"""Speech from 1 to 2.2 and from 3.4 to 4.9 seconds, as other programs and people write it."""

_PARTS = [(0, 1, False), (1, 2.2, True), (2.2, 3.4, False), (3.4, 4.9, True)]
_PRAAT = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'


def _long_textgrid(pause, speech):
    lines = ["xmin = 0", "xmax = 4.9", "tiers? <exists>", "size = 2", "item []:", "    item [1]:"]
    lines += ['class = "IntervalTier"', 'name = "tier 1"', "xmin = 0", "xmax = 4.9", "intervals: size = 4"]
    for number, (start, end, is_speech) in enumerate(_PARTS, 1):
        text = speech if is_speech else pause
        lines += [f"intervals [{number}]:", f"xmin = {start}", f"xmax = {end}", f'text = "{text}"']
    lines += ["item [2]:", 'class = "TextTier"', 'name = "bell"', "xmin = 0", "xmax = 4.9", "points: size = 1"]
    lines += ["points [1]:", "number = 0.5", 'mark = "ding"']
    return _PRAAT + " \n".join(lines) + " \n"


SAMPLES = {
    "audacity": "1.0\t2.2\tspeech\n\\\t100\t900\n2.2\t3.4\tNon-speech\n3.4\t4.9\tAnna and Bo talk\n",
    "audacity-quotes": '1.000000\t2.200000\t"well, she said\n3.400000\t4.900000\tstop\n',
    "audacity-commas": "1,000000\t2,200000\t1\n3,400000\t4,900000\t\n",
    "spreadsheet": "\ufeffMy labels;;\r\n\r\nEnd;Start;Label\r\n2,2;1;x\r\n4,9;3,4;x\r\n",
    "durations": "start,duration\n0:01,1.2\n3.4,1.5\n",
    "semicolon-in-label": "start,end,label\n1,2.2,speech; loud\n3.4,4.9,speech; soft\n",
    "transcript": "1.0 2.2 no\n3.4 4.9 how are you doing today\n",
    "flags": "start,end,speech\n0,1,0.0\n1,2.2,1.0\n3.4,4.9,1.0\n",
    "ten-vad": "a,0,1,0,1,2.2,1,2.2,3.4,0,3.4,4.9,1",
    "ina": "labels\tstart\tstop\nnoEnergy\t0\t1\nmale\t1\t2.2\nmusic\t2.2\t3.4\nfemale\t3.4\t4.9\n",
    "ina-rows": "noEnergy,0,1\nmale,1,2.2\nmusic,2.2,3.4\nfemale,3.4,4.9\n",
    "ina-json": '[["noEnergy", 0, 1], ["male", 1, 2.2], ["female", 3.4, 4.9]]',
    "ava": "a,0,1,NO_SPEECH\na,1,2.2,CLEAN_SPEECH\na,3.4,4.9,SPEECH_WITH_MUSIC\n",
    "events": "file\tonset\toffset\tevent_label\na.wav\t0\t1\tDog\na.wav\t1\t2.2\tSpeech\na.wav\t3.4\t4.9\tSpeech\n",
    "other-classes": "0 1 siren\n1 2.2 speech\n2.2 3.4 music\n3.4 4.9 speech\n",
    "kaldi": "a-1 a 1 2.2\na-2 a 3.4 4.9\n",
    "kaldi-channels": "u1 2001 1 2.2 0\nu2 2001 3.4 4.9 0\n",
    "rttm": ";; note\nSPKR-INFO a 1 <NA>\nSPEAKER a 1 1 1.2 <NA> <NA> 0\nspeaker a 1 3.4 1.5 <NA> <NA> speech\n",
    "json": '[{"start": 1, "end": 2.2}, {"start": 3.4, "end": 4.9}]',
    "json-classes": '[{"start":0,"end":1,"label":"silence"},{"start":1,"end":2.2,"label":"speech"},[3.4,4.9]]',
    "whisper": '{"segments": [{"id": 0, "start": 1, "end": 2.2, "text": " No"}, {"start": 3.4, "end": 4.9}]}',
    "srt": "1\n00:00:01,000 --> 00:00:02,200\nMusic\n\n2\n00:00:02,200 --> 00:00:03,400\n[door slams]\n\n"
    "3\n00:00:03,400 --> 00:00:04,900\n(sighs) Well.\n",
    "vtt": "WEBVTT\n\n00:00.000 --> 00:01.000\n♪ ♪\n\n00:01.000 --> 00:02.200\nHi\n\n00:03.400 --> 00:04.900\nBye\n",
    "textgrid-silences": _long_textgrid("silent", "sounding"),
    "textgrid-words": _long_textgrid("", 'say ""3""\n! twice'),
    "textgrid-short": _PRAAT + '0\n4.9\n<exists>\n1\n"IntervalTier"\n"w"\n0\n4.9\n3\n'
    '1\n2.2\n"hi"\n2.2\n3.4\n"sil"\n3.4\n4.9\n"bye"\n',
}
