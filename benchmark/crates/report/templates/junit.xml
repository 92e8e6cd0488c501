<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="{{ name }}" timestamp="{{ timestamp }}" tests="{{ tests.len() }}" failures="{{ self.failures() }}" errors="0" skipped="{{ self.count(Grade::InconclusiveAllowed) }}">
    <properties><property name="simulated" value="{{ simulated }}"/></properties>
    {%- for test in tests %}
    <testcase classname="{{ name }}" name="{{ test.name }}" time="{{ "{:.3}"|format(test.seconds) }}">
      {%- match test.grade %}
      {%- when Grade::Passed %}<system-out>{{ test.detail }}</system-out>
      {%- when Grade::InconclusiveAllowed %}<skipped message="{{ test.message() }}"/>
      {%- when _ %}<failure message="{{ test.message() }}">{{ test.detail }}</failure>
      {%- endmatch -%}
    </testcase>
    {%- endfor %}
  </testsuite>
</testsuites>
