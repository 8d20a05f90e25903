create table t(id integer primary key, k integer, s text);
create index tk on t(k);
with recursive c(i) as (select 1 union all select i + 1 from c where i < 120000)
insert into t select i, i * 7919 % 10007, 'row' || i from c;
select k % 10, count(*), sum(length(s)) from t group by 1;
